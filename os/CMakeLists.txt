trunkline_layer(os Threads::Threads)
