# whet_add_model(NAME MODEL FILE TARGET NAME... [DB FILE | SERVER HOST:PORT] [THREADS N]
#                [DIMS NAME=SIZE...] [SHAPES INPUT=SHAPE...] [OUTPUTS NAME...] [BACKENDS NAME...]
#                [WITHOUT NAME...] [WEIGHTS baked|runtime] [STATIC] [REQUIRE_TUNED] [TUNE_MISSES])
#
# Makes the imported library NAME, whose header is NAME.h, and the target NAME_compile, which runs
# `whet compile`. The keywords mirror its flags. Paths are relative to the current source folder.
# Needs the executable target Whet::whet.
include_guard(GLOBAL)
if(CMAKE_VERSION VERSION_LESS 3.21)
  message(FATAL_ERROR "Whet needs CMake 3.21 or later")
endif()
cmake_policy(PUSH)
cmake_policy(VERSION 3.21...3.25)

function(_whet_check_arguments name)
  # No target has capitals, so those begin a misspelt keyword.
  if("${ARG_TARGET}" MATCHES ";([A-Z].*)")
    list(APPEND ARG_UNPARSED_ARGUMENTS ${CMAKE_MATCH_1})
  endif()
  if(DEFINED ARG_UNPARSED_ARGUMENTS)
    list(JOIN ARG_UNPARSED_ARGUMENTS " " unknown)
    set(fault "unknown arguments: ${unknown}")
  elseif(DEFINED ARG_KEYWORDS_MISSING_VALUES)
    set(fault "no value follows ${ARG_KEYWORDS_MISSING_VALUES}")
  elseif(NOT DEFINED ARG_MODEL)
    set(fault "MODEL is required")
  elseif(NOT DEFINED ARG_TARGET)
    set(fault "TARGET is required, so that the program does not depend by accident on the machine "
              "that built it. Give x86-64-v3, x86-64-v4 or aarch64, or host for this very CPU")
  elseif("host" IN_LIST ARG_TARGET AND CMAKE_CROSSCOMPILING AND
         NOT CMAKE_SYSTEM_PROCESSOR STREQUAL CMAKE_HOST_SYSTEM_PROCESSOR)
    set(fault "TARGET host is the machine that builds, and this build is for "
              "${CMAKE_SYSTEM_PROCESSOR}")
  elseif(DEFINED ARG_DB AND DEFINED ARG_SERVER)
    set(fault "give DB or SERVER, not both")
  elseif(DEFINED ARG_WEIGHTS AND NOT ARG_WEIGHTS MATCHES "^(baked|runtime)$")
    set(fault "WEIGHTS must be baked or runtime, not ${ARG_WEIGHTS}")
  else()
    return()
  endif()
  message(FATAL_ERROR "whet_add_model(${name}): " ${fault})
endfunction()

# Makes the path in `variable` absolute. `found` tells whether the file exists or will be generated.
function(_whet_locate variable found)
  cmake_path(ABSOLUTE_PATH ${variable} NORMALIZE OUTPUT_VARIABLE path)
  get_source_file_property(generated "${path}" GENERATED)
  set(${variable} "${path}" PARENT_SCOPE)
  if(generated OR EXISTS "${path}")
    set(${found} TRUE PARENT_SCOPE)
  else()
    set(${found} FALSE PARENT_SCOPE)
  endif()
endfunction()

function(_whet_compile_flags result)
  set(flags "")
  foreach(option TARGET DB SERVER THREADS WEIGHTS BACKENDS WITHOUT OUTPUTS)
    if(DEFINED ARG_${option})
      string(TOLOWER ${option} flag)
      list(JOIN ARG_${option} "," value)
      list(APPEND flags "--${flag}=${value}")
    endif()
  endforeach()
  list(TRANSFORM ARG_DIMS PREPEND --dim=)
  list(TRANSFORM ARG_SHAPES PREPEND --shape=)
  list(APPEND flags ${ARG_DIMS} ${ARG_SHAPES})
  if(ARG_REQUIRE_TUNED)
    list(APPEND flags --require-tuned)
  endif()
  if(ARG_TUNE_MISSES)
    list(APPEND flags --tune-misses)
  endif()
  set(${result} "${flags}" PARENT_SCOPE)
endfunction()

function(_whet_import name library include_folder)
  if(ARG_STATIC)
    add_library(${name} STATIC IMPORTED GLOBAL)
    target_link_libraries(${name} INTERFACE m pthread ${CMAKE_DL_LIBS})
  else()
    add_library(${name} SHARED IMPORTED GLOBAL)
    set_target_properties(${name} PROPERTIES IMPORTED_NO_SONAME TRUE)
  endif()
  set_target_properties(${name} PROPERTIES
    IMPORTED_LOCATION "${library}" INTERFACE_INCLUDE_DIRECTORIES "${include_folder}")
endfunction()

function(whet_add_model name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "STATIC;REQUIRE_TUNED;TUNE_MISSES"
    "MODEL;DB;SERVER;THREADS;WEIGHTS" "TARGET;DIMS;SHAPES;OUTPUTS;BACKENDS;WITHOUT")
  _whet_check_arguments(${name})

  _whet_locate(ARG_MODEL found)
  set(depends "$<TARGET_FILE:Whet::whet>" "${ARG_MODEL}")
  if(DEFINED ARG_DB)
    _whet_locate(ARG_DB found)
    if(found)
      list(APPEND depends "${ARG_DB}")
    else()
      message(WARNING "whet_add_model(${name}): ${ARG_DB} does not exist, so there are no records")
      # Configures again when it appears.
      string(REGEX REPLACE "[[*?]" "[\\0]" pattern "${ARG_DB}")
      file(GLOB unused CONFIGURE_DEPENDS "${pattern}")
    endif()
  endif()
  _whet_compile_flags(flags)

  string(REGEX REPLACE "[^A-Za-z0-9_]" "_" prefix ${name})
  if(NOT prefix MATCHES "^[A-Za-z]")
    string(PREPEND prefix model_)
  endif()
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/whet_models/${name}")
  set(stem "${folder}/lib${name}")
  set(library "${stem}.so")
  if(ARG_STATIC)
    set(library "${stem}.a")
  endif()
  set(header "${folder}/include/${name}.h")
  file(MAKE_DIRECTORY "${folder}/include")

  # The depfile adds what only the program knows: external data, and the default database.
  # New weights or records leave the header as it is, so nothing that includes it is compiled again.
  # The output's path is relative, so that the depfile need not spell the build folder's name.
  # CMake 3.25 does not undo the escape of a colon, and needs none.
  cmake_path(RELATIVE_PATH library BASE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}" OUTPUT_VARIABLE output)
  add_custom_command(OUTPUT "${library}" BYPRODUCTS "${header}" "${stem}.h"
    COMMAND Whet::whet compile "${ARG_MODEL}" ${flags} --name ${prefix} -o "${output}"
            --depfile "${stem}.d"
    COMMAND sed -i [=[s/\\:/:/g]=] "${stem}.d"
    COMMAND "${CMAKE_COMMAND}" -E copy_if_different "${stem}.h" "${header}"
    DEPENDS ${depends} DEPFILE "${stem}.d" COMMENT "Compiling model ${name}" VERBATIM)
  add_custom_target(${name}_compile ALL DEPENDS "${library}")
  _whet_import(${name} "${library}" "${folder}/include")
  add_dependencies(${name} ${name}_compile)
endfunction()

cmake_policy(POP)
