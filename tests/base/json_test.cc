#include "base/json.h"

#include <gtest/gtest.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace krait {
namespace {

TEST(Json, KeepsKeyOrderAndTheLastOfTwoEqualKeys) {
  EXPECT_EQ(parse_json(R"({"b":1,"a":[2.5,{"c":null}],"b":true})", "text").dump(),
            R"({"b":true,"a":[2.5,{"c":null}]})");
}

TEST(Json, RefusesNestingPastTheLimit) {
  const auto nested = [](size_t depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  EXPECT_TRUE(parse_json(nested(kMaxJsonDepth), "text").is_array());
  EXPECT_THROW(parse_json(nested(kMaxJsonDepth + 1), "text"), Error);
}

TEST(Json, ReadsPythonsInfinityInAFileAndLeavesTextAlone) {
  const std::filesystem::path path = std::filesystem::path(testing::TempDir()) / "krait_infinity.json";
  std::ofstream(path) << R"(// "
    ["\"Infinity\\", Infinity, /* " */ -Infinity, "Infinity"])";
  EXPECT_EQ(read_json_file(path), Json({"\"Infinity\\", 1e308, -1e308, "Infinity"}));
  std::filesystem::remove(path);
}

TEST(Json, NamesTheSourceAndLineOfAFault) {
  try {
    parse_json("{\n\"a\": \xFF}", "the body");
    FAIL();
  } catch (const Error& error) {
    EXPECT_TRUE(std::string(error.what()).starts_with("the body is not valid JSON: parse error at line 2"));
    EXPECT_EQ(std::string(error.what()).find('\xFF'), std::string::npos);
  }
}

}  // namespace
}  // namespace krait
