// The files of tuner/dashboard/assets, built into the program.
#pragma once

#include <string_view>

namespace whet {

// The contents of the file of that name. Empty if there is none.
std::string_view DashboardAsset(std::string_view name);

}  // namespace whet
