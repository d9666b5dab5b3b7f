add_executable(state_drift state_drift.cc)
target_link_libraries(state_drift PRIVATE krait_cpu)
