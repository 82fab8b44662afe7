sluice_library(kernels EXCLUDE "^(cpu/routines|cuda|gloo|harness)/" PUBLIC sluice_base)
add_subdirectory(cuda)
add_subdirectory(gloo)
add_subdirectory(harness)

# Compiles the CPU routines for one instruction set. cpu/routines.cc chooses among them at run time.
function(sluice_routines isa)
  add_library(sluice_routines_${isa} OBJECT cpu/routines/table.cc)
  target_link_libraries(sluice_routines_${isa} PRIVATE sluice_base)
  target_compile_options(sluice_routines_${isa} PRIVATE -O2 -fno-math-errno ${ARGN})
  target_compile_definitions(sluice_routines_${isa} PRIVATE
    SLUICE_ISA=${isa} SLUICE_ISA_NAME="${isa}" SLUICE_ISA_HEADER="kernels/cpu/simd/${isa}.h")
  # These checks keep every vector in memory, and multiply the time to compile. All instruction sets
  # share one source, so the portable build has them for the rest.
  if(SLUICE_SANITIZE AND NOT isa STREQUAL "portable")
    target_compile_options(sluice_routines_${isa} PRIVATE -fno-sanitize-address-use-after-scope
      -fno-sanitize=null,alignment,object-size,pointer-overflow)
  endif()
  target_sources(sluice_kernels PRIVATE $<TARGET_OBJECTS:sluice_routines_${isa}>)
endfunction()

sluice_routines(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  sluice_routines(avx2 -mavx2 -mfma -mf16c)
  sluice_routines(avx512bw -mavx512f -mavx512dq -mavx512bw -mfma -mf16c)
  sluice_routines(avx512 -mavx512f -mavx512dq -mavx512bw -mavx512vnni -mfma -mf16c)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  sluice_routines(neon -march=armv8.2-a+dotprod)
endif()
