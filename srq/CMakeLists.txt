trunkline_layer(srq trunkline_verbs)
