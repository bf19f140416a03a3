file(GLOB sources CONFIGURE_DEPENDS stand_in/*.cc)
add_library(stand_in_cuda MODULE ${sources})
set_target_properties(stand_in_cuda PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/lib)

whet_test(gpu SOURCES calls_test.cc declarations_test.cc libraries_test.cc
  USES whet_runtime_cuda ${CMAKE_DL_LIBS})
add_dependencies(gpu_test stand_in_cuda)
set_property(SOURCE calls_test.cc libraries_test.cc PROPERTY
  COMPILE_DEFINITIONS WHET_STAND_IN="$<TARGET_FILE:stand_in_cuda>")
find_path(WHET_CUDA_INCLUDE cublasLt.h PATHS /usr/local/cuda/include)
if(WHET_CUDA_INCLUDE)
  set_property(SOURCE declarations_test.cc PROPERTY COMPILE_OPTIONS -idirafter${WHET_CUDA_INCLUDE})
endif()

whet_pytest(gpu_models gpu/test_models.py)
whet_pytest(gpu_refusals gpu/test_refusals.py)
whet_pytest(gpu_tuning gpu/test_tuning.py)
