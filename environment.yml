# The toolchain and libraries that build Krait. `./krait` installs them into .env/build.
channels:
  - conda-forge
dependencies:
  - gxx=16.2
  - sysroot_linux-64=2.28
  - cmake=4.4
  - ninja
  - pkg-config
  - libhwy=1.4
  - cpp-httplib=0.43
  - nlohmann_json=3.12
  - simdjson=4.6
  - yaml-cpp=0.8
  - spdlog=1.17
  - pcre2=10.47
  - libutf8proc=2.11
  - libcurl=8.23
  - openssl
  - prometheus-cpp=1.3
  - zlib
  - gtest=1.18
