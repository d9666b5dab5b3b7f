# One suite for every back end. tests/cuda runs it too.
file(GLOB sources CONFIGURE_DEPENDS *_test.cc)
list(FILTER sources EXCLUDE REGEX "blocks_test|thread_pool_test")
add_library(op_suite OBJECT ${sources})
krait_group_by_folder(op_suite)
target_compile_options(op_suite PRIVATE -O0)
target_include_directories(op_suite PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(op_suite PUBLIC krait_ops GTest::gtest_main)

add_executable(ops_test blocks_test.cc cpu_devices.cc thread_pool_test.cc)
target_compile_options(ops_test PRIVATE -O0)
target_link_libraries(ops_test PRIVATE op_suite krait_cpu)
add_test(NAME ops COMMAND ops_test)

add_executable(kv_probe kv_probe.cc)
target_compile_options(kv_probe PRIVATE -O0)
target_link_libraries(kv_probe PRIVATE krait_cpu)

add_executable(block_probe block_probe.cc)
target_link_libraries(block_probe PRIVATE krait_base)
