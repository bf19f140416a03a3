whet_pytest(python client/python)
