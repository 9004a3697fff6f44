# The 24 tools that the agent declares. 14 of them leave expects_response to its default.
tools:
  - name: find_alarm
    type: client
    description: Find an alarm.
    parameters: &query {type: object, properties: {query: {type: string}}}
    expects_response: true
  - {name: read_alarm, type: client, description: Read an alarm., parameters: *query, expects_response: true}
  - {name: create_alarm, type: client, description: Create an alarm., parameters: *query, expects_response: true}
  - {name: delete_alarm, type: client, description: Delete an alarm., parameters: *query, expects_response: true}
  - {name: find_contact, type: client, description: Find a contact., parameters: *query, expects_response: true}
  - {name: read_contact, type: client, description: Read a contact., parameters: *query, expects_response: true}
  - {name: create_contact, type: client, description: Create a contact., parameters: *query, expects_response: true}
  - {name: delete_contact, type: client, description: Delete a contact., parameters: *query, expects_response: true}
  - {name: find_email, type: client, description: Find an email., parameters: *query, expects_response: true}
  - {name: read_email, type: client, description: Read an email., parameters: *query, expects_response: true}
  - {name: create_email, type: client, description: Create an email., parameters: *query}
  - {name: delete_email, type: client, description: Delete an email., parameters: *query}
  - {name: find_event, type: client, description: Find an event., parameters: *query}
  - {name: read_event, type: client, description: Read an event., parameters: *query}
  - {name: create_event, type: client, description: Create an event., parameters: *query}
  - {name: delete_event, type: client, description: Delete an event., parameters: *query}
  - {name: find_list, type: client, description: Find a list., parameters: *query}
  - {name: read_list, type: client, description: Read a list., parameters: *query}
  - {name: create_list, type: client, description: Create a list., parameters: *query}
  - {name: delete_list, type: client, description: Delete a list., parameters: *query}
  - {name: find_message, type: client, description: Find a message., parameters: *query}
  - {name: read_message, type: client, description: Read a message., parameters: *query}
  - {name: create_message, type: client, description: Create a message., parameters: *query}
  - {name: delete_message, type: client, description: Delete a message., parameters: *query}
