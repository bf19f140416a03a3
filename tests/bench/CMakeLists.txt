# Built by ./dev bench, which installs oneDNN first.
add_library(onednn_peer MODULE EXCLUDE_FROM_ALL onednn_peer.cc)
target_link_libraries(onednn_peer PRIVATE dnnl)
