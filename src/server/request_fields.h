#pragma once

#include <string>
#include <vector>

#include "engine/request.h"
#include "server/field.h"
#include "text/tokenizer/tokenizer.h"

namespace krait {

// What the APIs spell alike, or nearly: each takes the other's names too.
SamplingParams read_sampling(const Field& fields, SamplingParams defaults);

// Throws for a member that would change the result and that Krait does not implement.
void refuse_unsupported(const Field& fields);

// A text or a list of token ids is one input, and a list of those is a batch.
bool is_batch(const Field& field);
std::vector<Field> split_batch(const Field& field);

std::vector<TokenId> read_prompt(const Field& field, const Tokenizer& tokenizer);

// The id that the client has chosen, or a new one with this prefix.
std::string read_request_id(const Field& id, std::string_view prefix = {});

// SGLang has two members for it, and both count.
std::string read_cache_salt(const Field& salt, const Field& extra_key);

}  // namespace krait
