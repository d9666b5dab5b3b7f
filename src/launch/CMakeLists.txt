find_package(yaml-cpp 0.8 REQUIRED)
krait_library(launch PUBLIC krait_base PRIVATE yaml-cpp::yaml-cpp ${CMAKE_DL_LIBS})
