add_executable(reply_probe reply_probe.cc)
target_compile_options(reply_probe PRIVATE -O0)
target_link_libraries(reply_probe PRIVATE krait_grammar)
