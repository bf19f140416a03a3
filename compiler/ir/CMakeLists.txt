whet_library(ir
  SOURCES array.cc expr.cc index.cc index_bounds.cc index_divide.cc program.cc type.cc
          elaborate.cc lexer.cc number_text.cc parse.cc print.cc syntax.cc
          limits.cc prover.cc verify.cc
          contraction.cc evaluate.cc interpreter.cc lanes.cc
  USES whet_status)
