foreach(folder ir onnx schedule graph runtime codegen artifact)
  add_subdirectory(${folder})
endforeach()
