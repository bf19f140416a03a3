#include <stdio.h>

#include "layer.h"

int main(void) {
  const whet_descriptor* descriptor;
  if (layer_describe(&descriptor).code != WHET_OK) return 1;
  puts(descriptor->model_hash);
  return 0;
}
