trunkline_layer(xrc trunkline_srq)
