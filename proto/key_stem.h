// How the compiler tells the database that two keys of different versions are for one computation.
#pragma once

#include <optional>
#include <string>

namespace whet {

// What is left of a key without the changes that were made to keys after some version. A key of
// that version and a later one are for the same computation if their stems have the same text.
struct KeyStem {
  std::string text;
  std::string family;  // As that version named it.
  // Whether that version may have had another key for the computation.
  bool respelled = false;
};

// Returns nothing for text that is not a key, or if keys have not changed since `version`. Safe on
// any text, from any thread.
using Stemmer = std::optional<KeyStem> (*)(const std::string& key, int version);

}  // namespace whet
