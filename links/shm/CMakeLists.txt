trunkline_layer(shm trunkline_core)
