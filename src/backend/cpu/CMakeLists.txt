find_package(hwy 1.2 REQUIRED GLOBAL)
krait_library(cpu PUBLIC krait_ops PRIVATE hwy::hwy)
set_target_properties(krait_cpu PROPERTIES UNITY_BUILD OFF)  # a kernel's file includes itself

# Each kernel is compiled once for every target that is left: SSE2, AVX2 and four kinds of AVX-512, or the
# kinds of NEON. Kernels keep vectors in arrays, which SVE's sizeless types do not allow. A processor with
# AVX10.2 runs those for AVX-512.
set(KRAIT_SKIPPED_TARGETS 0 CACHE STRING "More Highway targets to leave out, as in HWY_AVX3|HWY_AVX3_SPR")
target_compile_definitions(krait_cpu PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX10_2|HWY_ALL_SVE|${KRAIT_SKIPPED_TARGETS})")
# Where the compiler fuses a multiply and an add varies with the tile, and a row's result must not.
target_compile_options(krait_cpu PRIVATE -ffp-contract=off -fno-math-errno)
# These checks take the address of every array of vectors, which makes the kernels fifty times slower.
if(KRAIT_SANITIZE MATCHES address)
  target_compile_options(krait_cpu PRIVATE -O2 -fno-sanitize-address-use-after-scope
    -fno-sanitize=null,alignment,object-size,pointer-overflow,vptr)
endif()
