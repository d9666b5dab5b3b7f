// Lets the Python tests resolve a model: hub_probe NAME REVISION model|text|config|nothing DOWNLOAD_DIR
// The last line of its output is the folder or GGUF file.

#include <exception>
#include <iostream>
#include <string_view>

#include "checkpoint/hub.h"

int main(int /*argc*/, char** argv) try {
  using enum krait::HubFetch;
  const std::string_view fetch = argv[3];
  const krait::HubOptions options{argv[2], argv[4],
                                  fetch == "model"    ? kModel
                                  : fetch == "text"   ? kText
                                  : fetch == "config" ? kConfig
                                                      : kNothing};
  std::cout << krait::resolve_model_path(argv[1], options).string() << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
