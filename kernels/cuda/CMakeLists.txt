if(NOT SLUICE_CUDA)
  add_library(sluice_cuda STATIC absent.cc)
  target_link_libraries(sluice_cuda PUBLIC sluice_kernels)
  return()
endif()

add_library(sluice_cuda STATIC device.cc)

# Builds a subfolder as sluice_cuda_FOLDER.
function(sluice_cuda_part folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cc ${folder}/*.cu ${folder}/*.h)
  add_library(sluice_cuda_${folder} STATIC ${sources})
  set_target_properties(sluice_cuda_${folder} PROPERTIES LINKER_LANGUAGE CXX)
  target_link_libraries(sluice_cuda_${folder} PUBLIC ${ARGN})
  target_link_libraries(sluice_cuda PUBLIC sluice_cuda_${folder})
endfunction()

sluice_cuda_part(runtime sluice_kernels sluice_cudart ${CMAKE_DL_LIBS})
foreach(folder rows linear attention choose)
  sluice_cuda_part(${folder} sluice_cuda_runtime)
endforeach()
sluice_cuda_part(baseline sluice_cuda_linear)
