trunkline_layer(core trunkline_os)

file(GLOB network_sources CONFIGURE_DEPENDS network/*.cpp)
target_sources(trunkline_core PRIVATE ${network_sources})
