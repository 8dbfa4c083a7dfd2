---
- name: Import or remove the images
  gpunode.k8s.component:
    role: image_import
    settings:
      src: "{{ image_import_src }}"
      remote_src: "{{ image_import_remote_src }}"
      state: "{{ image_import_state }}"
      names: "{{ image_import_names }}"
      default_name: "{{ image_import_default_name }}"
      keep_free_percent: "{{ image_import_keep_free_percent }}"
