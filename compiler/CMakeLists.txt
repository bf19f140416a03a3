foreach(folder ir onnx schedule backends graph runtime codegen artifact)
  add_subdirectory(${folder})
endforeach()
