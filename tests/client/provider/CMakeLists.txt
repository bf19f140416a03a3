if(TARGET whet_provider)
  whet_pytest(provider client/provider)
endif()
