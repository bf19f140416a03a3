#pragma once

#include <optional>
#include <set>
#include <string>

#include "compiler/ir/model.h"

namespace whet {

// `extent` with every symbol that has a definition replaced by that, at any depth.
inline Extent WithoutDefinitions(const Extent& extent, const Dimensions& dimensions) {
  std::set<std::string> symbols;
  extent.CollectSymbols(symbols);
  Substitution definitions;
  for (const std::string& symbol : symbols) {
    const auto found = dimensions.find(symbol);
    if (found == dimensions.end()) continue;
    if (const std::optional<Extent>& definition = found->second.definition) {
      definitions.symbols[symbol] = WithoutDefinitions(*definition, dimensions);
    }
  }
  return definitions.symbols.empty() ? extent : Substitute(extent, definitions);
}

}  // namespace whet
