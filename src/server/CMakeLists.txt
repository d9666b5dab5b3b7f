find_package(prometheus-cpp REQUIRED GLOBAL)
find_package(spdlog REQUIRED GLOBAL)
# Upstream's build of cpp-httplib describes it to CMake, and Debian's to pkg-config.
find_package(httplib CONFIG QUIET GLOBAL)
if(NOT httplib_FOUND)
  find_package(PkgConfig REQUIRED)
  pkg_check_modules(httplib REQUIRED IMPORTED_TARGET GLOBAL cpp-httplib>=0.18.5)
  add_library(httplib::httplib ALIAS PkgConfig::httplib)
endif()
krait_library(server PUBLIC krait_engine PRIVATE httplib::httplib anl prometheus-cpp::core spdlog::spdlog)
# These files take long to optimize and little of a request's time.
target_compile_options(krait_server PRIVATE $<$<CONFIG:Release>:-O1>)
