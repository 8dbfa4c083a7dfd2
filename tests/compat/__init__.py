"""The collection under the oldest and the newest Python and ansible-core that it claims."""
