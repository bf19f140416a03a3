# `python3` is looked up when the test runs: ./dev test puts one with the requirements first in PATH.
add_test(NAME e2e COMMAND python3 -m pytest -q -p no:cacheprovider tests/e2e
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(e2e PROPERTIES TIMEOUT 900 ENVIRONMENT WHET_PROGRAM=$<TARGET_FILE:whet>)
