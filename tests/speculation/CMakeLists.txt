add_executable(draft_probe draft_probe.cc)
target_compile_options(draft_probe PRIVATE -O0)
target_link_libraries(draft_probe PRIVATE krait_engine)
