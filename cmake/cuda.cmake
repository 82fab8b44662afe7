# Finds nvcc. With SLUICE_CUDA on, enables the language and defines sluice_cudart.

find_program(CMAKE_CUDA_COMPILER nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATH_SUFFIXES bin
  PATHS /usr/local/cuda)
set(cuda_usable OFF)
if(CMAKE_CUDA_COMPILER AND NOT SLUICE_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --version OUTPUT_VARIABLE nvcc_banner)
  if(nvcc_banner MATCHES "release 13\\.")
    set(cuda_usable ON)
  endif()
endif()

option(SLUICE_CUDA "Build the CUDA back end" ${cuda_usable})
set(SLUICE_CUDA_ARCHITECTURES "" CACHE STRING
  "GPUs to assemble kernels for, as in 80;90, or `release` for all. Others compile PTX at start-up")
if(NOT SLUICE_CUDA)
  return()
elseif(NOT cuda_usable)
  message(FATAL_ERROR "SLUICE_CUDA needs nvcc 13, and a native build without sanitizers")
endif()

set(CMAKE_CUDA_ARCHITECTURES OFF)
set(CMAKE_CUDA_RUNTIME_LIBRARY None)
set(CMAKE_CUDA_HOST_COMPILER ${CMAKE_CXX_COMPILER})
enable_language(CUDA)
# CMake 3.25 does not know that nvcc has C++20.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_FLAGS_RELEASE "-O2 -DNDEBUG")
if(CCACHE)
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CCACHE})
endif()

# Every architecture's code is assembled from a PTX that the simulator runs. That of compute_90
# differs only by kernels/cuda/primitives/overlap.cuh.
set(SLUICE_CUDA_RELEASE_ARCHITECTURES 80 86 89 90 100 120)
set(architectures ${SLUICE_CUDA_ARCHITECTURES})
if(architectures STREQUAL "release")
  set(architectures ${SLUICE_CUDA_RELEASE_ARCHITECTURES})
endif()
set(SLUICE_CUDA_ASSEMBLED ${architectures})

# Sets `out` to the flags that embed each PTX, oldest first, and assemble the newest that fits for
# each of the GPUs after FOR that this build is for.
function(sluice_cuda_gencodes out)
  cmake_parse_arguments(arg "" "" "PTX;FOR" ${ARGN})
  list(TRANSFORM arg_PTX REPLACE ".+" "-gencode=arch=compute_\\0,code=compute_\\0" OUTPUT_VARIABLE flags)
  foreach(gpu ${arg_FOR})
    foreach(ptx ${arg_PTX})
      if(ptx VERSION_LESS_EQUAL gpu)
        set(newest ${ptx})
      endif()
    endforeach()
    string(REPLACE a "" number ${gpu})
    if(number IN_LIST SLUICE_CUDA_ASSEMBLED)
      list(APPEND flags -gencode=arch=compute_${newest},code=sm_${gpu})
    endif()
  endforeach()
  set(${out} ${flags} PARENT_SCOPE)
endfunction()

sluice_cuda_gencodes(portable PTX 80 90 FOR ${architectures})
list(TRANSFORM SLUICE_HOST_FLAGS PREPEND -Xcompiler= OUTPUT_VARIABLE host_flags)
set(cuda_flags
  "$<$<NOT:$<BOOL:$<TARGET_PROPERTY:SLUICE_CUDA_SPECIFIC>>>:${portable}>"
  --fmad=false              # exactness, as -ffp-contract=off on the host
  -lineinfo --no-compress   # the simulator reads the PTX, and names source lines
  --expt-relaxed-constexpr
  -Xptxas=-warn-spills,-Werror
  ${host_flags})
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:${cuda_flags}>")

# Adds to `target` a file whose instructions only some GPUs have. It takes PTX and FOR as above.
function(sluice_cuda_specific target source)
  cmake_path(GET source STEM name)
  set(objects ${target}_${name})
  add_library(${objects} OBJECT ${source})
  set_target_properties(${objects} PROPERTIES SLUICE_CUDA_SPECIFIC ON)
  target_link_libraries(${objects} PRIVATE sluice_base sluice_cudart)
  sluice_cuda_gencodes(gencodes ${ARGN})
  # A tensor map makes a kernel's parameter over-aligned, and GCC notes that it passed those
  # differently before version 4.6.
  target_compile_options(${objects} PRIVATE ${gencodes} -Xcompiler=-Wno-psabi)
  target_sources(${target} PRIVATE $<TARGET_OBJECTS:${objects}>)
endfunction()

# The runtime is shared and ships beside the binary, which therefore starts where there is no CUDA.
# It is found by RUNPATH, which unlike RPATH lets the simulator put its own library first.
find_library(SLUICE_CUDART libcudart.so.13 HINTS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES}
  ${CMAKE_CUDA_COMPILER_TOOLKIT_ROOT}/lib64 REQUIRED)
file(REAL_PATH ${SLUICE_CUDART} cudart)
file(COPY_FILE ${cudart} ${PROJECT_BINARY_DIR}/libcudart.so.13 ONLY_IF_DIFFERENT)
add_library(sluice_cudart SHARED IMPORTED GLOBAL)
set_target_properties(sluice_cudart PROPERTIES
  IMPORTED_LOCATION ${PROJECT_BINARY_DIR}/libcudart.so.13
  IMPORTED_SONAME libcudart.so.13
  INTERFACE_INCLUDE_DIRECTORIES "${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES}"
  INTERFACE_LINK_OPTIONS LINKER:--enable-new-dtags)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
