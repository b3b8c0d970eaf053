trunkline_layer(rc trunkline_srq)
