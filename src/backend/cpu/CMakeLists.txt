find_package(hwy 1.2 REQUIRED GLOBAL)
krait_library(cpu PUBLIC krait_ops PRIVATE hwy::hwy hwy::hwy_contrib)

# Each kernel is compiled once for every target that is left: SSE2, AVX2 and four kinds of AVX-512, or the
# kinds of NEON. Kernels keep vectors in arrays, which SVE's sizeless types do not allow.
target_compile_definitions(krait_cpu PUBLIC
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_ALL_SVE)")
# Where the compiler fuses a multiply and an add varies with the tile, and a row's result must not.
target_compile_options(krait_cpu PRIVATE -ffp-contract=off -fno-math-errno)
