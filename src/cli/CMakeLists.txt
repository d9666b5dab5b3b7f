# Objects, so that the tests can link the same program with the emulated GPU.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(krait_cli OBJECT ${sources})
krait_group_by_folder(krait_cli)
target_link_libraries(krait_cli PUBLIC krait_cpu krait_checkpoint krait_launch krait_server spdlog::spdlog)

add_executable(krait)
target_link_libraries(krait PRIVATE krait_cli krait_cuda)
