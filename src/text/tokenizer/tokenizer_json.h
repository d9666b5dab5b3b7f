#pragma once

#include <filesystem>

#include "base/json.h"
#include "text/tokenizer/spec.h"

namespace krait {

// Reads the file that Hugging Face's tokenizers library saves. A component that is not supported is
// refused by name.
TokenizerSpec read_tokenizer_json(const std::filesystem::path& path);

// Reads an object with "content" and options. `special` holds where the object does not say.
AddedToken read_added_token(const Json& token, bool special);

}  // namespace krait
