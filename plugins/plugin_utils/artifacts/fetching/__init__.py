"""Downloads another machine's packages on the controller, for a bundle or the plugin's image."""
