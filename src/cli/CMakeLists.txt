file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(krait ${sources})
krait_group_by_folder(krait)
target_link_libraries(krait PRIVATE krait_cpu krait_checkpoint krait_launch krait_server spdlog::spdlog)
