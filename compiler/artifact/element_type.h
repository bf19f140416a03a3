// Element types as a compiled model's C interface numbers them.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "compiler/ir/type.h"
#include "compiler/runtime/interface.h"

namespace whet {

// In the order of Type.
inline constexpr std::array<int32_t, kTypeCount> kTypeCodes = {
    WHET_BOOL, WHET_I8,  WHET_U8,  WHET_I16,  WHET_U16, WHET_I32, WHET_U32,
    WHET_I64,  WHET_U64, WHET_F16, WHET_BF16, WHET_F32, WHET_F64};

inline int32_t TypeCode(Type type) { return kTypeCodes.at(static_cast<size_t>(type)); }

inline bool IsTypeCode(int32_t code) { return std::ranges::count(kTypeCodes, code) > 0; }

// Requires IsTypeCode.
inline Type TypeOfCode(int32_t code) {
  return static_cast<Type>(std::ranges::find(kTypeCodes, code) - kTypeCodes.begin());
}

}  // namespace whet
