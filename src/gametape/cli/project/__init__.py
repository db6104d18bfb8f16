"""The files that gametape generates in a project: how they are created, recognised and upgraded."""
