# libcleave_ops.so: the kernels and their adapters for ONNX Runtime. It needs nothing but the C library.
cleave_sources(simd_sources src/kernels/simd)
cleave_sources(library_sources src/kernels src/oplib)
list(REMOVE_ITEM library_sources ${simd_sources})
if(WIN32)
  list(FILTER library_sources EXCLUDE REGEX "_linux\\.cc$")
else()
  list(FILTER library_sources EXCLUDE REGEX "_windows\\.cc$")
endif()
file(GLOB operator_kernels CONFIGURE_DEPENDS src/operators/*/*kernel.cc)
file(GLOB operator_adapters CONFIGURE_DEPENDS src/operators/*/adapter.cc)
list(APPEND simd_sources ${operator_kernels})
list(APPEND library_sources ${operator_adapters})

add_library(cleave_ops SHARED ${library_sources})
target_link_libraries(cleave_ops PRIVATE plain_headers)
if(NOT CLEAVE_SANITIZE)
  # Small models feel the adapters' time, and some of this code reads every weight.
  target_compile_options(cleave_ops PRIVATE -O2)
endif()
if(WIN32)
  set_target_properties(cleave_ops PROPERTIES PREFIX "")
  target_link_options(cleave_ops PRIVATE -static)
else()
  # It is never unloaded, because the threads that it has run on keep memory whose destructor is in it.
  target_link_options(cleave_ops PRIVATE -static-libstdc++ -static-libgcc LINKER:--no-undefined LINKER:-z,nodelete
                      LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/kernels.map)
endif()

# Lets GCC interleave the chains that this file puts side by side. Elsewhere that only causes spills.
set_source_files_properties(src/kernels/simd/activation.cc PROPERTIES COMPILE_OPTIONS
                            "$<$<CXX_COMPILER_ID:GNU>:-fschedule-insns;-fsched-pressure>")

# Its sums must round as the operator's body does, which a fused multiply-add would not.
set_source_files_properties(src/kernels/simd/byte_grid.cc PROPERTIES COMPILE_OPTIONS -ffp-contract=off)

# Builds the kernels for one instruction set. Highway enables its instructions function by function.
function(add_instruction_set name)
  add_library(kernels_${name} OBJECT ${simd_sources})
  target_link_libraries(kernels_${name} PRIVATE plain_headers)
  target_compile_options(kernels_${name} PRIVATE -O2 -Wno-psabi)
  if(MINGW)
    # GCC does not align the stack for wide vectors there.
    target_compile_options(kernels_${name} PRIVATE -Wa,-muse-unaligned-vector-move)
  endif()
  if(CLEAVE_SANITIZE)
    # With UBSan's checks in each unrolled transform, one file takes minutes to compile.
    target_compile_options(kernels_${name} PRIVATE -O1 -fno-sanitize=undefined -fno-sanitize-address-use-after-scope)
  endif()
  target_compile_definitions(kernels_${name} PRIVATE CLEAVE_ISA=${name} HWY_HEADER_ONLY HWY_COMPILE_ONLY_STATIC ${ARGN})
  target_precompile_headers(kernels_${name} PRIVATE <algorithm> <array> <cmath> <vector> <hwy/highway.h>)
  target_link_libraries(cleave_ops PRIVATE kernels_${name})
endfunction()

add_instruction_set(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_instruction_set(avx2 HWY_BASELINE_TARGETS=HWY_AVX2)
  add_instruction_set(avx512 HWY_BASELINE_TARGETS=HWY_AVX3)
  # GCC 12 warns about its own AVX-512 header.
  target_compile_options(kernels_avx512 PRIVATE -Wno-maybe-uninitialized -Wno-uninitialized)
endif()
