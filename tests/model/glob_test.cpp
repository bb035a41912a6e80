#include "model/glob.h"

#include <algorithm>

#include "support/helpers.h"
#include "support/property.h"

namespace ckpt::test {
namespace {

std::string word_of(std::string_view letters, std::int64_t longest) {
  std::string word;
  for (std::int64_t left = pick(0, longest); left > 0; --left) word += pick_from(letters);
  return word;
}

}  // namespace

TEST_CASE("A set of many patterns matches what each of them does") {
  check_property(100, [] {
    std::vector<std::string> globs;
    for (std::int64_t left = pick(1, 60); left > 0; --left) globs.push_back(word_of("aab.*?", 6));
    const std::string name = word_of("aab.", 20);
    globs.push_back(name);
    GlobSet set(globs);
    std::vector<std::size_t> found;
    set.find_matches(name, found);
    for (std::size_t i = 0; i < globs.size(); ++i) {
      require(
          (std::find(found.begin(), found.end(), i) != found.end()) == glob_matches(globs[i], name),
          globs[i]);
    }
  });
}

}  // namespace ckpt::test
