trunkline_layer(core trunkline_os)
