#pragma once

#include <cerrno>

namespace whet {

// Whether `errno` says that a disk, a quota or the limit on a file's size is used up.
inline bool IsNoSpace(int error) { return error == ENOSPC || error == EDQUOT || error == EFBIG; }

}  // namespace whet
