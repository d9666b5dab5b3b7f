add_executable(template_probe template_probe.cc)
target_compile_options(template_probe PRIVATE -O0)
target_link_libraries(template_probe PRIVATE krait_text)
