trunkline_layer(ud trunkline_srq)
