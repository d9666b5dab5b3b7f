krait_test(ops krait_cpu)

add_executable(kv_probe kv_probe.cc)
target_compile_options(kv_probe PRIVATE -O0)
target_link_libraries(kv_probe PRIVATE krait_cpu)
