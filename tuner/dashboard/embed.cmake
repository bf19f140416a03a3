# cmake -DFILES=a;b -DOUTPUT=assets.cc -P embed.cmake defines what assets.h declares.
set(code "#include \"tuner/dashboard/assets.h\"\n\n")
string(APPEND code "std::string_view whet::DashboardAsset(std::string_view name) {\n")
foreach(file IN LISTS FILES)
  cmake_path(GET file FILENAME name)
  file(READ ${file} contents)
  string(APPEND code "  if (name == \"${name}\") return R\"asset(${contents})asset\";\n")
endforeach()
file(WRITE ${OUTPUT} "${code}  return {};\n}\n")
