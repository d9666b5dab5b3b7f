krait_test(launch krait_launch)
target_compile_definitions(launch_test PRIVATE KRAIT_DOCS="${PROJECT_SOURCE_DIR}/docs")
