# The simulator is test equipment, and is never installed. See docs/gpusim.md.
if(NOT SLUICE_CUDA)
  return()
endif()

find_package(fmt REQUIRED)
find_package(Threads REQUIRED)

# Registers and memory are viewed as whatever type an instruction names, and PTX's integers wrap.
add_library(gpusim_flags INTERFACE)
target_compile_options(gpusim_flags INTERFACE
  -fno-strict-aliasing -fwrapv -fno-math-errno -fno-trapping-math -fno-semantic-interposition
  -fopenmp-simd)
target_include_directories(gpusim_flags INTERFACE ${PROJECT_SOURCE_DIR})
target_include_directories(gpusim_flags SYSTEM INTERFACE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64")
  target_compile_options(gpusim_flags INTERFACE -march=x86-64-v3)
endif()

# Builds build/gpusim/libNAME.so.VERSION, which exports what `map` lists.
function(gpusim_stand_in name version map)
  add_library(gpusim_${name} SHARED ${ARGN})
  target_link_libraries(gpusim_${name} PRIVATE gpusim_flags)
  target_link_options(gpusim_${name} PRIVATE
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/${map})
  set_target_properties(gpusim_${name} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${version}
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/gpusim)
endfunction()

file(GLOB hot CONFIGURE_DEPENDS isa/*.cc machine/*.cc decode/decoder.cc)
file(GLOB cold CONFIGURE_DEPENDS api/*.cc runtime/*.cc ptx/*.cc decode/*.cc fault.cc options.cc)
list(REMOVE_ITEM cold ${hot})
gpusim_stand_in(cudart 13 api/exports.map ${hot} ${cold})
target_link_libraries(gpusim_cudart PRIVATE fmt::fmt Threads::Threads)
set_source_files_properties(${cold} run.cc cublaslt/cublaslt.cc nccl/nccl.cc
  PROPERTIES COMPILE_OPTIONS -Og)
# At plain -O2, GCC vectorizes no loop whose arrays might overlap, and that is every loop over lanes.
set_source_files_properties(${hot} PROPERTIES
  COMPILE_OPTIONS "-ftree-vectorize;-fpeel-loops")
set_property(SOURCE isa/matrix.cc isa/narrow_matrix.cc isa/warpgroup.cc
  APPEND PROPERTY COMPILE_OPTIONS -ffp-contract=fast)

gpusim_stand_in(cublasLt 13 cublaslt/exports.map cublaslt/cublaslt.cc cublaslt/product.cc)
target_link_libraries(gpusim_cublasLt PRIVATE gpusim_cudart)

gpusim_stand_in(nccl 2 nccl/exports.map nccl/nccl.cc nccl/exchange.cc)
target_link_libraries(gpusim_nccl PRIVATE gpusim_cudart fmt::fmt)

add_executable(gpusim-run run.cc options.cc)
target_include_directories(gpusim-run PRIVATE ${PROJECT_SOURCE_DIR})
set_target_properties(gpusim-run PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_dependencies(gpusim-run gpusim_cudart gpusim_cublasLt gpusim_nccl)

file(GLOB own_tests CONFIGURE_DEPENDS tests/*.cc tests/*.cu)
add_executable(gpusim_test EXCLUDE_FROM_ALL ${own_tests})
target_link_libraries(gpusim_test PRIVATE sluice_test_main gpusim_cudart gpusim_cublasLt)
target_include_directories(gpusim_test SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_compile_options(gpusim_test PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)
set_target_properties(gpusim_test PROPERTIES
  LINKER_LANGUAGE CXX RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_dependencies(tests gpusim_test)
add_test(NAME gpusim COMMAND gpusim-run -- $<TARGET_FILE:gpusim_test>)
