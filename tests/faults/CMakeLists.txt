whet_add_test(faults python3 -m tests.faults)
set_property(TEST faults PROPERTY WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_property(TEST faults APPEND PROPERTY ENVIRONMENT WHET_PROGRAM=$<TARGET_FILE:whet>)
