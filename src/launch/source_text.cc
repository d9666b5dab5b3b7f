#include "launch/source_text.h"

#include "base/error.h"
#include "base/file.h"
#include "launch/text.h"

namespace krait::launch {

std::string read_source_text(const std::filesystem::path& path) {
  const std::string raw = read_text_file(path, kMaxSourceBytes);
  std::string text;
  text.reserve(raw.size());
  int line = 1;
  for (size_t i = 0; i < raw.size(); ++i) {
    if (raw[i] == '\0') {
      throw Error("{}:{}: a zero byte, so this is not UTF-8 text; save it as UTF-8", printable(path.string()),
                  line);
    }
    if (raw[i] == '\r' && raw[i + 1] == '\n') continue;
    text += raw[i] == '\r' ? '\n' : raw[i];
    if (text.back() == '\n') ++line;
  }
  return text;
}

}  // namespace krait::launch
