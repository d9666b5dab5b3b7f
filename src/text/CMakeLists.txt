find_package(PkgConfig REQUIRED)
pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET GLOBAL libpcre2-8>=10.45)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)
pkg_check_modules(simdjson REQUIRED IMPORTED_TARGET GLOBAL simdjson>=3.9)
krait_library(text PUBLIC krait_base krait_checkpoint PRIVATE PkgConfig::pcre2 PkgConfig::utf8proc PkgConfig::simdjson)
# GCC objects to a private type in a coroutine's frame, unless the file is the one that it compiles.
set_source_files_properties(reply/call_reader.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
